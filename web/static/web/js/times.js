const language = document.documentElement.lang;
const short = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const thisYear = new Intl.DateTimeFormat(language, short);
const otherYear = new Intl.DateTimeFormat(language, { ...short, year: "numeric" });
const inFull = new Intl.DateTimeFormat(language, { dateStyle: "full", timeStyle: "long" });

export function localiseTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const moment = new Date(time.dateTime);
    time.textContent = (moment.getFullYear() === new Date().getFullYear() ? thisYear : otherYear).format(moment);
    time.title = inFull.format(moment);
  }
}
