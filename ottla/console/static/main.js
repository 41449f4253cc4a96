// Picks the page and keeps it fresh. A page is `(main, session, name, refreshNow) => refresh`.

import { call, forget, get } from "./api.js";
import { clusterPage, topicPage, topicsPage } from "./cluster.js";
import { card, h, muted, visible } from "./dom.js";
import { groupPage, groupsPage } from "./groups.js";
import { recordsPage } from "./records.js";
import { treePage } from "./tree.js";

const REFRESH_MS = 2000;
const LISTS = new Map([
  ["topics", topicsPage],
  ["groups", groupsPage],
  ["tree", treePage],
]);
const ITEMS = new Map([
  ["topics", topicPage],
  ["records", recordsPage],
  ["groups", groupPage],
  ["tree", treePage],
]);
const [problem, corner] = ["problem", "session"].map((id) => document.getElementById(id));
let wake = () => {};

function tell(message) {
  problem.textContent = visible(message);
  problem.hidden = !message;
}

// Each visit has a <main> of its own, so that a late answer cannot draw over the next page.
function newMain() {
  const main = h("main");
  document.querySelector("main").replaceWith(main);
  tell("");
  return main;
}

function whereAreWe() {
  const [, section = "", encoded] = location.hash.split("/");
  const tab = section === "records" ? "topics" : section;
  for (const each of document.querySelectorAll("nav a"))
    each.classList.toggle("current", each.hash === `#/${tab}`);
  const name = encoded && new URLSearchParams(`name=${encoded}`).get("name");
  document.title = [name && visible(name), "ottla"].filter(Boolean).join(" · ");
  return [(name ? ITEMS : LISTS).get(section) ?? clusterPage, name || undefined];
}

async function visit() {
  const main = newMain();
  const [page, name] = whereAreWe();
  let [refresh, isDue, resume] = [null, true, () => {}];
  const refreshNow = (wake = () => {
    isDue = true;
    resume();
  });
  while (main.isConnected) {
    try {
      if (isDue || !document.hidden) {
        isDue = false;
        refresh ??= page(main, await greet(), name, refreshNow);
        await refresh();
        if (main.isConnected) tell("");
      }
    } catch (error) {
      if (!main.isConnected) return;
      if (error.status === 401) return askForLogin();
      tell(error.message);
    }
    if (!isDue) await new Promise((resolve) => setTimeout((resume = resolve), REFRESH_MS));
  }
}

async function greet() {
  const session = await get("session");
  const logOut = () => call("logout", { method: "POST" }).then(visit);
  corner.replaceChildren(muted(`broker ${session.broker} · ${session.version}`));
  if (session.user)
    corner.append(visible(session.user), h("button", { onclick: logOut }, "Log out"));
  return session;
}

function askForLogin() {
  forget();
  corner.replaceChildren();
  const user = h("input", { name: "user", autocomplete: "username" });
  const password = h("input", {
    name: "password",
    type: "password",
    autocomplete: "current-password",
    required: true,
  });
  async function onsubmit(event) {
    event.preventDefault();
    const encoded = new TextEncoder().encode(`${user.value}:${password.value}`);
    const headers = { authorization: `Basic ${btoa(String.fromCharCode(...encoded))}` };
    await call("login", { method: "POST", headers }).then(visit, (error) => tell(error.message));
  }
  const hint = muted("For OAUTHBEARER, leave the user empty and give the token as the password.");
  const fields = [
    h("label", "User", user),
    h("label", "Password", password),
    h("button.primary", "Log in"),
    hint,
  ];
  newMain().append(
    h(".login", card("Log in as a user of this broker", h("form.body", { onsubmit }, fields))),
  );
  user.focus();
}

addEventListener("hashchange", visit);
document.addEventListener("visibilitychange", () => document.hidden || wake());
visit();
