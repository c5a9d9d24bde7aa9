from django.contrib.auth.views import LoginView, PasswordResetConfirmView
from django.urls import reverse_lazy


class SignInView(LoginView):
    template_name = "web/sign_in.html"


class SetPasswordView(PasswordResetConfirmView):
    template_name = "web/set_password.html"
    post_reset_login = True
    success_url = reverse_lazy("home")
