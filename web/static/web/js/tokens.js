const secret = document.getElementById("secret");
const copy = document.getElementById("copy");

if (secret) {
  history.replaceState(null, ""); // Reloading then does not ask to send the form again.
  secret.focus();
  secret.select();
  copy.addEventListener("click", async () => {
    secret.select();
    // A site served over plain HTTP has no clipboard API.
    if (navigator.clipboard) await navigator.clipboard.writeText(secret.value);
    else if (!document.execCommand("copy")) return;
    copy.textContent = copy.dataset.done;
  });
}
