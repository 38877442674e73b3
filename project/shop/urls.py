from django.urls import path

from project.shop import views

app_name = "shop"

urlpatterns = [
    path("", views.home, name="home"),
    path("products/<int:pk>/buy/", views.buy, name="buy"),
    path("products/suggest/", views.suggest, name="suggest"),
    path("orders/<int:number>/ship/", views.ship, name="ship"),
    path("digest/", views.digest, name="digest"),
    path("person/", views.ask_for_a_person, name="person"),
    path("refunds/", views.refunds, name="refunds"),
    path("refunds/<str:name>/<slug:call_id>/", views.answer, name="answer"),
]
