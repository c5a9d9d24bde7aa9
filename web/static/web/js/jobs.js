// The job list's selection. Rows come and go as it updates, so the count is taken afresh each time.
const boxes = () => [...document.querySelectorAll('input[name="ids"]')];

function showSelection() {
  const count = boxes().filter((box) => box.checked).length;
  document.getElementById("cancel-selected").disabled = count === 0;
  for (const place of document.querySelectorAll("[data-selected]")) place.textContent = count;
  const all = document.getElementById("select-all");
  if (all) all.checked = count > 0 && count === boxes().length;
}

document.addEventListener("change", (event) => {
  if (event.target.id === "select-all") for (const box of boxes()) box.checked = event.target.checked;
  showSelection();
});
document.addEventListener("htmx:afterSwap", showSelection);
showSelection();
