// The admin's times are written by the server, which learns the viewer's zone from this cookie.
document.cookie = `berth_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/admin; max-age=31536000; samesite=lax`;
