from django.contrib.auth import views as auth
from django.urls import path

urlpatterns = [
    path("sign-in", auth.LoginView.as_view(), name="sign-in"),
    path("set-password/<uidb64>/<token>", auth.PasswordResetConfirmView.as_view(), name="set-password"),
]
