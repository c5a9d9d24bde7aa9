// The admin's times and the usage charts are written by the server, which learns the viewer's zone from this cookie.
document.cookie = `berth_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/; max-age=31536000; samesite=lax`;
