"""A Django project whose tasks run on Treadle. In this folder:

python manage.py migrate --run-syncdb
python manage.py shell -c "from shop.tasks import place_order; place_order('tea')"
python manage.py treadle_worker --burst
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
