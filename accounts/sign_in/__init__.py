"""Signing in with a password, OIDC or LDAP, and the lock-outs that slow down guessing."""
