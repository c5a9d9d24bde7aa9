// Asks the server again whenever the form changes. Every choice and verdict comes back rendered.
const TYPING_PAUSE_MS = 250;

const form = document.getElementById("job-form");
const yamlText = document.getElementById("yaml-text");
let typingTimer;
// An alternative may have no buttons yet, so it rides on every request until a reply has brought them.
let alternative = null;

function refresh() {
  clearTimeout(typingTimer);
  htmx.trigger("#refresh", "refresh");
}

function pick(fields) {
  alternative = fields;
  if (form.elements.typedNodes) form.elements.typedNodes.value = "";
  refresh();
}

form.addEventListener("input", ({ target }) => {
  if (target.matches("[type=radio], [type=checkbox], select")) return pick(null);
  clearTimeout(typingTimer);
  typingTimer = setTimeout(refresh, TYPING_PAUSE_MS);
});

form.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-alternative]");
  if (!button) return;
  const { deviceType, kind, nodes, devicesPerNode, cpu, memory, timeLimitSeconds } = button.dataset;
  for (const [name, value] of Object.entries({ cpu, memory, timeLimitSeconds })) {
    if (value) form.elements[name].value = value;
  }
  pick({ deviceType, kind, nodes, devicesPerNode });
});

form.addEventListener("htmx:configRequest", ({ detail }) => {
  for (const [name, value] of Object.entries(alternative ?? {})) detail.formData.set(name, value);
});

form.addEventListener("htmx:afterSwap", ({ target }) => {
  if (target === yamlText) return;
  // The button that was pressed is gone, and the focus with it.
  if (alternative && document.activeElement === document.body) document.getElementById("submit-job")?.focus();
  alternative = null;
});

document.getElementById("yaml").addEventListener("beforetoggle", ({ newState }) => {
  if (newState !== "open") return;
  yamlText.replaceChildren(); // What it holds is about the form as it was.
  htmx.trigger(yamlText, "refresh");
});

// What stands in the form goes along, so that an import loses none of it.
const importing = document.getElementById("import");
importing.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of new FormData(form)) formData.append(name, value);
});
if ("faulty" in importing.dataset) importing.showPopover();

// Going back restores the picks, but not the verdict that belongs to them.
window.addEventListener("pageshow", ({ persisted }) => {
  if (persisted || performance.getEntriesByType("navigation")[0]?.type === "back_forward") setTimeout(refresh);
});
