"""The submit form: its typed values, its menus, and the forecast that it shows for them."""
