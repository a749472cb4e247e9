INSTALLED_APPS = ["treadle.integrations.django", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
TASKS = {"default": {"BACKEND": "treadle.integrations.django.Backend"}}
