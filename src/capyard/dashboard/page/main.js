// Starts the page: the token, the theme, the address, the keyboard, and the connection to the server.

function takeToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token) localStorage.token = token;
  history.replaceState(null, "", `/${location.hash}`); // So that it is in no screenshot and no copied link.
}

function setUpTheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (localStorage.theme ? localStorage.theme === "dark" : prefersDark.matches);
  const show = () => {
    document.documentElement.dataset.theme = isDark() ? "dark" : "light";
    find("#theme").textContent = isDark() ? "Light mode" : "Dark mode";
  };
  find("#theme").onclick = () => {
    localStorage.theme = isDark() ? "light" : "dark";
    show();
  };
  prefersDark.onchange = show;
  show();
}

function route() {
  const [key] = location.hash.match(/(?<=^#\/)[a-z0-9-]+\/[a-z0-9.-]+$/) ?? [];
  const left = opened?.key;
  closeCluster();
  find("#fleet").hidden = Boolean(key);
  find("#cluster").hidden = !key;
  document.title = key ? `${key} · capyard` : "capyard";
  if (key && fleet.isLoaded) {
    openCluster(key);
    find("#cluster h1").focus();
    scrollTo(0, 0);
  } else if (!key) {
    drawFleet();
    fleet.entries.get(left)?.element?.querySelector("a").focus();
  }
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const filter = find("#filter");
  const isTyping = event.target === filter;
  const actions = opened
    ? { Escape: () => (location.hash = "#/") }
    : { ArrowDown: () => moveFocus(1), ArrowUp: () => moveFocus(-1) };
  if (isTyping) actions.Enter = () => find("#clusters tbody a")?.click();
  else if (!opened) Object.assign(actions, { "/": () => filter.select(), j: actions.ArrowDown, k: actions.ArrowUp });
  if (Object.hasOwn(actions, event.key)) {
    event.preventDefault();
    actions[event.key]();
  }
}

function showProblem(problem) {
  find("#problem").hidden = !problem;
  fill(find("#problem"), problem && withCode(problem));
  find("#connection").className = `pill ${problem ? "bad" : "good"}`;
  fill(find("#connection"), problem ? "Out of date" : "Live");
}

const redraw = () => (opened ? drawHeading() : drawFleet());

async function follow() {
  for (let version = 0; ; await pause(250)) {
    if (document.hidden && version) continue; // A browser has only a few connections for all its tabs.
    try {
      const answer = await ask(`fleet?after=${version}`);
      if (!answer.version) continue;
      updateFleet(answer);
      find("#place").textContent = answer.title;
      showProblem(answer.problem && `The management cluster does not answer, so this is its last known state: ${answer.problem}`);
      (version ? redraw : route)();
      version = answer.version;
    } catch (error) {
      if (error instanceof Refused) return showProblem(error.message);
      showProblem("`capyard dashboard` does not answer, so this is the last known state. If it has ended, start it again.");
      await pause(2000);
    }
  }
}

takeToken();
setUpTheme();
setUpFleet();
route();
find("#examine").onclick = examine;
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
setInterval(redraw, 10000);
follow();
