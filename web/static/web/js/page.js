// Every page uses this for local times, for polls that update it in place, and for the warning when a poll fails.
import { morphChildren } from "./morph.js";
import { localiseTimes } from "./times.js";
import "./zone.js";

localiseTimes(document);

htmx.defineExtension("morph", {
  handleSwap(style, target, fragment) {
    if (style !== "morph") return false;
    localiseTimes(fragment);
    morphChildren(target, fragment);
    return true;
  },
});

document.addEventListener("htmx:confirm", (event) => {
  if (document.hidden && event.target.matches("[data-poll]")) event.preventDefault();
});

// A filled form goes along with a language switch, and the server shows it again.
const filled = document.querySelector("[name=formOrigin]")?.form;
document.querySelector("[name=language]")?.form.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of filled ? new FormData(filled) : []) formData.append(name, value);
});

function showLive(live) {
  document.getElementById("not-live").hidden = live;
}

for (const failure of ["htmx:sendError", "htmx:responseError", "htmx:timeout"]) {
  document.addEventListener(failure, () => showLive(false));
}
document.addEventListener("htmx:afterSwap", () => showLive(true));
