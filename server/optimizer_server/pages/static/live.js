// Keeps a page current. It asks for the page again, and swaps only the sections that the server has changed,
// so that what the reader has opened or typed elsewhere stays as it is.
const LEAST_PAUSE_MS = 1500;
const STEADY_MS = 1000;
const main = document.querySelector("main");
const offline = document.getElementById("offline");
const refusal = document.getElementById("refusal");
const served = new Map([...main.children].map((section) => [section.id, section.outerHTML]));
let version = "";
let asked = 0;
let leaving = false;

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

function carryOver(old, fresh) {
  const twin = (element) => fresh.querySelector(`#${CSS.escape(element.id)}`);
  for (const details of old.querySelectorAll("details[id][open]")) twin(details)?.setAttribute("open", "");
  const scrolled = old.querySelector(".scroll")?.scrollLeft;
  old.replaceWith(fresh);
  if (scrolled) fresh.querySelector(".scroll")?.scrollTo(scrolled, 0);
}

function update(page) {
  document.title = page.title;
  const sections = [...page.querySelector("main").children];
  for (const old of [...main.children]) {
    if (!sections.some((section) => section.id === old.id)) old.remove();
  }
  sections.forEach((fresh, position) => {
    const old = [...main.children].find((section) => section.id === fresh.id);
    if (old && served.get(fresh.id) === fresh.outerHTML) return;
    served.set(fresh.id, fresh.outerHTML);
    showLocalTimes(fresh);
    if (old) carryOver(old, fresh);
    else main.insertBefore(fresh, main.children[position] ?? null);
  });
}

// An answer must go to the request that was read, so one that has just come or moved takes none for a moment.
function steadily(change) {
  const forms = () => [...main.querySelectorAll(".request.open form")];
  const top = (form) => form.getBoundingClientRect().top;
  const before = new Map(forms().map((form) => [form, top(form)]));
  change();
  for (const form of forms().filter((form) => !(Math.abs(top(form) - before.get(form)) < 4))) {
    const hold = (held) => form.querySelectorAll("button[name]").forEach((button) => (button.disabled = held));
    hold(true);
    setTimeout(hold, STEADY_MS, false);
  }
}

const parsed = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

async function refresh() {
  const turn = ++asked;
  try {
    const response = await fetch(main.dataset.source, { headers: { "If-None-Match": version } });
    const page = await parsed(response);
    if (leaving || turn !== asked) return;
    if (response.redirected || response.status === 404) return location.reload();
    offline.hidden = response.ok || response.status === 304;
    if (!response.ok) return;
    version = response.headers.get("ETag") ?? "";
    steadily(() => update(page));
  } catch {
    offline.hidden = leaving;
  }
}

async function keepCurrent() {
  const began = performance.now();
  if (!document.hidden) await refresh();
  // A page that is slow to make is asked for less often.
  setTimeout(keepCurrent, Math.max(LEAST_PAUSE_MS, 5 * (performance.now() - began)));
}

// Loading the page anew would scroll it, and bring another button under the pointer.
async function sendInPlace(form, button) {
  form.ariaBusy = "true";
  try {
    const body = new URLSearchParams(new FormData(form, button));
    const response = await fetch(form.action, { method: "POST", body, redirect: "manual" });
    if (response.type !== "opaqueredirect") {
      const said = (await parsed(response)).getElementById("message");
      refuse(said?.textContent ?? `The server answered with HTTP ${response.status}. Try again.`);
    }
  } catch {
    refuse("The server did not answer. See what the page says once it is back.");
  }
  if (!refusal.hidden) form.ariaBusy = null;
  await refresh();
  form.ariaBusy = null;
}

function refuse(reason) {
  refusal.textContent = reason;
  refusal.hidden = false;
}

addEventListener("submit", (event) => {
  const form = event.target;
  leaving = !("inPlace" in form.dataset);
  if (leaving) return;
  event.preventDefault();
  refusal.hidden = true;
  if (!form.ariaBusy) sendInPlace(form, event.submitter);
});
// The second half of a double click may meet another button than the first.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("form button") && event.preventDefault());
// Some browsers keep a page for Back though they are told not to, and its reader may have signed out since.
addEventListener("pagehide", (event) => (document.body.hidden = event.persisted));
addEventListener("pageshow", (event) => event.persisted && location.reload());

showLocalTimes(main);
if (main.dataset.source) {
  refusal.onclick = () => (refusal.hidden = true);
  setTimeout(keepCurrent, LEAST_PAUSE_MS);
}
