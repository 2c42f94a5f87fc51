"use strict";
// What both views share. Text from the cluster only ever becomes text nodes, never markup.

const find = (selector) => document.querySelector(selector);

/** Makes an element from a name such as "span.pill.bad", and its children. A plain object gives attributes. */
function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children.flat()) {
    if (child?.constructor === Object) {
      for (const [attribute, value] of Object.entries(child)) element.setAttribute(attribute, value);
    } else if (child) {
      element.append(child);
    }
  }
  return element;
}

/** Replaces an element's children unless they would look the same, so that a selection of text survives. */
function fill(element, ...children) {
  const draft = make("div", ...children);
  if (draft.innerHTML !== element.innerHTML) element.replaceChildren(...draft.childNodes);
}

// The gravest comes first.
const TONES = {
  Unavailable: "bad", Failed: "bad", Degraded: "bad", Stuck: "bad",
  Held: "unsure", Paused: "unsure", Unknown: "unsure",
  Deleting: "busy", Provisioning: "busy", Updating: "busy", Waiting: "busy",
  Healthy: "good",
};
const DAY = 86400e3;

const pill = (text, tone = TONES[text]) => make(`span.pill.${tone}`, text);
const dash = () => make("span.faint", "–");
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** A duration in the largest unit of which there are at least two, as the command line writes it. */
function span(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const [unit, size] = [["y", 365 * 86400], ["d", 86400], ["h", 3600], ["m", 60]].find(([, s]) => seconds >= 2 * s) ?? ["s", 1];
  return `${Math.floor(seconds / size)}${unit}`;
}

const age = (time) => span(Date.now() - Date.parse(time));
const ago = (time) => make("time", { title: time }, `${age(time)} ago`);

function expiry(time) {
  if (!time) return dash();
  const left = Date.parse(time) - Date.now();
  return make(left < 30 * DAY ? "time.bad.inked" : "time", { title: time }, left > 0 ? `in ${span(left)}` : "expired");
}

const backup = (time) => (time ? ago(time) : make("span.faint", fleet.knowsBackups ? "never" : "unknown"));

function ready({ ready, desired, current }) {
  if (!desired && !current) return dash();
  return make(ready < desired ? "span.unsure.inked" : "span", `${ready}/${desired}`);
}

/** Text in which what stands between backticks is a command. */
const withCode = (text) => text.split("`").map((part, position) => (position % 2 ? make("code", part) : part));

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

class Refused extends Error {}

async function ask(path, signal) {
  const answer = await fetch(`/api/${path}`, { headers: { Authorization: `Bearer ${localStorage.token}` }, signal });
  if (!answer.ok) throw new (answer.status === 401 ? Refused : Error)(await answer.text());
  return answer.json();
}
