from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "berth.site"
    label = "site_file"
