import "./zone.js";

// The theme gives no accessible name to the boxes that are edited in a list.
for (const box of document.querySelectorAll("#result_list td[data-label] :is(input[type=number], input[type=text], select)")) {
  const cells = [...box.closest("tr").querySelectorAll("[class*=field-]")].filter((cell) => !cell.querySelector("input, select"));
  const row = cells.slice(0, 2).map((cell) => cell.textContent.trim());
  box.ariaLabel = `${row.join(", ")}: ${box.closest("td").dataset.label}`;
}
