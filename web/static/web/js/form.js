// Asks the server again whenever the form changes. Every choice and verdict comes back rendered.
const TYPING_PAUSE_MS = 250;

const form = document.getElementById("job-form");
const yamlText = document.getElementById("yaml-text");
let typingTimer;
// An alternative's radio buttons may not exist yet. Until a reply brings them, every request adds its fields, Submit too.
let alternative = null;

function refresh() {
  clearTimeout(typingTimer);
  htmx.trigger("#refresh", "refresh");
}

function pick(fields) {
  alternative = fields;
  if (form.elements.typedNodes) form.elements.typedNodes.value = "";
  // The verdict that is shown is about another size. If this size is submitted now, it must not wait without a warning.
  if (form.elements.seenVerdict) form.elements.seenVerdict.value = "";
  for (const radio of form.querySelectorAll("[type=radio]")) {
    if (radio.value === fields?.[radio.name]) radio.checked = true;
  }
  refresh();
}

// Opens the field's section, and puts the field with its error in the middle of the window.
function reveal(field) {
  const section = field.closest("details");
  if (section) section.open = true;
  field.querySelector("input, select, textarea")?.focus({ preventScroll: true });
  field.scrollIntoView({ block: "center" });
}

const invalidFields = () => [...form.querySelectorAll(".field:has(.error), #node-count:has(.error)")];
let knownInvalid = invalidFields();
if ("notSubmitted" in form.dataset && knownInvalid.length) reveal(knownInvalid[0]);

form.addEventListener("input", ({ target }) => {
  if (target.matches("[type=radio], #project")) return pick(null);
  if (target.matches("[type=checkbox], select")) return refresh();
  if (target.name === "typedNodes") alternative = null;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(refresh, TYPING_PAUSE_MS);
});

form.addEventListener("click", (event) => {
  const link = event.target.closest("#invalid-fields a");
  if (link) {
    event.preventDefault();
    return reveal(document.getElementById(link.hash.slice(1)));
  }
  const button = event.target.closest("[data-alternative]");
  if (!button) return;
  const { deviceType, kind, nodes, devicesPerNode, cpu, memory, timeLimitSeconds } = button.dataset;
  for (const [name, value] of Object.entries({ cpu, memory, timeLimitSeconds })) {
    if (value) form.elements[name].value = value;
  }
  pick({ deviceType, kind, nodes, devicesPerNode });
});

function addAlternative(formData) {
  for (const [name, value] of Object.entries(alternative ?? {})) formData.set(name, value);
}

form.addEventListener("formdata", ({ formData }) => addAlternative(formData));
document.addEventListener("htmx:configRequest", ({ detail }) => addAlternative(detail.formData));

form.addEventListener("htmx:afterSwap", ({ target }) => {
  if (target === yamlText) return;
  // The button that was pressed is gone, and the focus with it.
  if (alternative && document.activeElement === document.body) document.getElementById("submit-job")?.focus();
  alternative = null;
  // A new error can be far from the pick that caused it. The page does not move under someone who is typing.
  const fresh = invalidFields().find((field) => !knownInvalid.includes(field));
  knownInvalid = invalidFields();
  if (fresh?.closest("details")) fresh.closest("details").open = true;
  if (!document.activeElement.matches("[type=text], textarea")) fresh?.scrollIntoView({ block: "nearest" });
});

// The dialog shows the outcome of the last save, which is cleared as soon as anything changes.
const saving = document.getElementById("save-template");
const outcome = document.getElementById("template-outcome");
saving.addEventListener("beforetoggle", () => outcome.replaceChildren());
saving.addEventListener("htmx:beforeRequest", () => outcome.replaceChildren());
saving.addEventListener("input", ({ target }) => outcome.contains(target) || outcome.replaceChildren());
saving.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (!detail.successful) outcome.replaceChildren(document.getElementById("template-unconfirmed").content.cloneNode(true));
});

document.getElementById("yaml").addEventListener("beforetoggle", ({ newState }) => {
  if (newState !== "open") return;
  yamlText.replaceChildren(); // The old text is about an earlier state of the form.
  htmx.trigger(yamlText, "refresh");
});

// An import sends the form's fields along, so that none of them is lost.
const importing = document.getElementById("import");
importing.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of new FormData(form)) formData.append(name, value);
});
if ("invalid" in importing.dataset) importing.showPopover();

// Going back restores the picks, but not the verdict that belongs to them.
window.addEventListener("pageshow", ({ persisted }) => {
  if (persisted || performance.getEntriesByType("navigation")[0]?.type === "back_forward") setTimeout(refresh);
});
