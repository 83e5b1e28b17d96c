// Single keys for the labelling page, which also works without them.
const UNREAD_MS = 300;
const form = document.querySelector(".labelling");

// The second half of a double click would label the next output unread.
const buttons = [...form.querySelectorAll("button[name]")];
for (const button of buttons) button.disabled = true;
setTimeout(() => buttons.forEach((button) => (button.disabled = false)), UNREAD_MS);

document.addEventListener("keydown", (event) => {
  if (event.target === form.why) {
    if (["Enter", "Escape"].includes(event.key) && !event.isComposing) form.why.blur();
    return;
  }
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = form.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!control) return;
  event.preventDefault();
  if (control === form.why) control.focus();
  else control.click();
});
