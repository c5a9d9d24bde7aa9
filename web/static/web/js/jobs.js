// Tracks the ticked rows of the job list. Rows come and go as the list updates, so they are counted again each time.
const poll = document.getElementById("poll");
const boxes = () => [...document.querySelectorAll('input[name="ids"]')];
const ticked = () => boxes().filter((box) => box.checked);
const tickedIds = () => ticked().map((box) => box.value).join();

// An array's row covers its jobs in the states that the filter shows.
function showSelection() {
  const covered = ticked().map((box) => JSON.parse(box.dataset.covered));
  let total = 0;
  for (const counter of document.querySelectorAll("#cancel-counts [data-state]")) {
    const count = covered.reduce((sum, counts) => sum + (counts[counter.dataset.state] ?? 0), 0);
    counter.hidden = count === 0;
    counter.querySelector("strong").textContent = count;
    total += count;
  }
  document.getElementById("cancel-selected").disabled = total === 0;
  for (const counter of document.querySelectorAll("[data-selected]")) counter.textContent = total;
  const all = document.getElementById("select-all");
  if (all) all.checked = total > 0 && covered.length === boxes().length;
}

document.addEventListener("change", (event) => {
  if (event.target.id === "select-all") for (const box of boxes()) box.checked = event.target.checked;
  showSelection();
});

// The reply keeps the ticked rows, even those that newer jobs have pushed off the page.
poll.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["Berth-Ticked"] = tickedIds();
});
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  // A reply to a request from before the last tick may lack that row.
  if (detail.requestConfig.headers["Berth-Ticked"] !== tickedIds()) detail.shouldSwap = false;
});
document.addEventListener("htmx:afterSwap", showSelection);
showSelection();
