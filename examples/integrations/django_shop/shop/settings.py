INSTALLED_APPS = ["treadle.integrations.django", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TASKS = {
    "default": {"BACKEND": "treadle.integrations.django.Backend", "OPTIONS": {"retries": 5, "timeout": 30}}
}
