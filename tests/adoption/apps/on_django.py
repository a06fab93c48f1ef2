import os

import django
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.db import connection, models
from django.http import HttpResponse
from django.urls import path
from psycopg.conninfo import conninfo_to_dict

from bgtasks import BackgroundMiddleware, background

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}
if url := os.environ.get("DATABASE_URL"):
    options = conninfo_to_dict(url)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
    database |= {"OPTIONS": options | {"application_name": "shop"}}
settings.configure(
    ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], DATABASES={"default": database}, SECRET_KEY="test"
)
django.setup()


class Customer(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"


@background(attempts=1)
async def welcome(id: int) -> None:
    greet((await Customer.objects.aget(id=id)).name)


@background(attempts=1)
def greet(name: str) -> None:
    print(f"Welcome to shop, {Customer.objects.get(name=name).name}.")


def signup(request):
    customer = Customer.objects.create(name=request.GET["name"])
    welcome(customer.id)
    if customer.name == "nobody":
        raise LookupError
    return HttpResponse()


urlpatterns = [path("signup", signup)]
app = BackgroundMiddleware(get_asgi_application())

if __name__ == "__main__":
    with connection.schema_editor() as editor:
        editor.create_model(Customer)
