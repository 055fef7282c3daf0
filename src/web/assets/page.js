// @ts-check
// Conveniences only: every page works without this script.

/** @param {HTMLElement} button */
async function copy(button) {
  const source = document.getElementById(button.dataset.copy ?? "");
  if (!source) return;
  try {
    await navigator.clipboard.writeText(source.textContent ?? "");
    button.textContent = "Copied";
  } catch {
    // Browsers offer the clipboard only over https and on localhost.
    getSelection()?.selectAllChildren(source);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.copy) void copy(target);
});

document.addEventListener("submit", (event) => {
  const question = event.target instanceof HTMLElement && event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// The back button must not bring a secret back.
addEventListener("pagehide", () => document.querySelector("[data-once]")?.remove());

const local = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
  second: "2-digit",
});
for (const time of document.querySelectorAll("time")) {
  time.title = time.dateTime;
  time.textContent = local.format(new Date(time.dateTime));
}
