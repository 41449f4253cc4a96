// The dialogs that change something. The server says when a change needs a second yes.

import { act, get } from "./api.js";
import { button, count, fill, h, muted, recordsRoute, route, table, visible } from "./dom.js";

const UNCONFIRMED = 409;
const TOAST_MS = 8000;

const input = (name, options) => h("input", { name, autocomplete: "off", ...options });
const lines = (name, rows, placeholder = "") => h("textarea", { name, rows, placeholder });
const field = (label, control, help) => h("label", h("span", label), control, help && muted(help));
const numeric = (name, min, placeholder) => input(name, { type: "number", min, placeholder });

// `submit(fields, ask)` returns true if the dialog is to stay open.
function dialog(title, verb, controls, submit) {
  const problem = h("p.problem", { role: "alert", hidden: true });
  const go = h("button.primary", verb);
  const cancel = button("Cancel", () => box.close());
  let isConfirming = false;
  const filledIn = () => new URLSearchParams(new FormData(form)).toString();
  // What was agreed to no longer holds once a field changes.
  function reset() {
    [isConfirming, problem.hidden, go.textContent, go.className] = [false, true, verb, "primary"];
  }
  function ask(question, answer) {
    Object.assign(problem, { hidden: false, textContent: visible(question) });
    Object.assign(go, { textContent: answer, className: "danger" });
    isConfirming = true;
    cancel.focus(); // So that a second Enter destroys nothing.
  }
  async function onsubmit(event) {
    event.preventDefault();
    if (go.ariaBusy) return;
    const fields = { confirmed: isConfirming };
    for (const each of form.elements)
      if (each.name) fields[each.name] = each.type === "checkbox" ? each.checked : each.value;
    go.ariaBusy = "true";
    const sent = filledIn();
    const askIfSame = (...words) => filledIn() === sent && ask(...words);
    try {
      if (!(await submit(fields, askIfSame))) box.close();
    } catch (error) {
      reset();
      if (error.status === UNCONFIRMED) askIfSame(error.message, `${verb} anyway`);
      else Object.assign(problem, { hidden: false, textContent: visible(error.message) });
    } finally {
      go.ariaBusy = null;
    }
  }
  // Nor is the second half of a double click an answer.
  go.onclick = (event) => event.detail < 2;
  const buttons = h(".buttons", cancel, go);
  const form = h("form", { onsubmit, oninput: reset }, h("h2", title), controls, problem, buttons);
  const box = h("dialog", { ariaLabel: title, onclose: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
  return { form, ask };
}

function toast(...content) {
  const message = h("p", content);
  document.getElementById("toast").replaceChildren(message);
  setTimeout(() => message.remove(), TOAST_MS);
}

export function createTopic() {
  const controls = [
    field("Name", input("topic", { required: true })),
    h(
      ".pair",
      field("Partitions", numeric("partitions", 1, "default")),
      field("Replicas", numeric("replicas", 1, "default")),
    ),
    field("Settings", lines("settings", 3, "retention.ms=86400000"), "One name=value a line."),
  ];
  dialog("Create a topic", "Create", controls, async (fields) => {
    location.hash = route("topics", (await act("create_topic", fields)).topic);
  });
}

// `kind` is "topic" or "group", and `first` is the setting that is offered at first.
export function configure(kind, subject, settings, first, done) {
  const value = input("value", { placeholder: "the default" });
  const now = muted("");
  const options = settings.map(({ name }) => h("option", { selected: name === first }, name));
  const name = h("select", { name: "name", onchange: show }, options);
  function show() {
    const setting = settings.find((each) => each.name === name.value);
    const isOwn = setting.source === kind;
    value.value = isOwn ? setting.value : "";
    now.textContent = `Now ${setting.value || "empty"}${isOwn ? "" : ", by default"}.`;
  }
  show();
  const controls = [field("Setting", name), h("label", h("span", "Value"), value, now)];
  dialog(`Configure ${visible(subject)}`, "Save", controls, async (fields) => {
    await act(`configure_${kind}`, { ...fields, [kind]: subject });
    toast(`Saved ${fields.name}.`);
    done();
  });
}

export function deleteTopic(topic) {
  const { ask } = dialog(`Delete ${topic}`, "Delete", [], async (fields) => {
    await act("delete_topic", { ...fields, topic });
    toast(`Deleted ${topic}.`);
    location.hash = "#/topics";
  });
  ask(`This deletes ${topic} with all its records, for good.`, "Delete");
}

function tellWritten({ topic, partition, offset }) {
  const href = recordsRoute(topic, { record: `${partition}:${offset}` });
  toast("Wrote ", h("a", { href }, `${topic}-${partition}, offset ${count(offset)}`), ".");
}

export function writeRecord(topic, done) {
  const value = lines("value", 7);
  const onchange = (event) => (value.disabled = event.target.checked);
  const controls = [
    h(
      ".pair",
      field("Key", input("key", { placeholder: "none" })),
      field("Partition", numeric("partition", 0, "by the key")),
    ),
    h("label.check", input("hex_key", { type: "checkbox" }), "The key is binary, in hex"),
    field("Value", value),
    h("label.check", input("tombstone", { type: "checkbox", onchange }), "No value: a tombstone"),
    field("Headers", lines("headers", 2), "One name=value a line."),
  ];
  dialog(`Write to ${topic}`, "Write", controls, async (fields) => {
    tellWritten(await act("write_record", { ...fields, topic }));
    done();
  });
}

export function resendRecord(topic, { partition, offset }, uncommitted, done) {
  const names = h("datalist", { id: "topic-names" });
  const target = input("topic", { value: topic, required: true });
  target.setAttribute("list", names.id);
  const suggest = ({ topics }) =>
    names.append(
      ...topics.filter((each) => !each.is_internal).map(({ name }) => h("option", name)),
    );
  get("cluster").then(suggest, () => {});
  const controls = [
    h("p.muted", "The copy has the same key, value and headers, and the present time."),
    h(".pair", field("To topic", target), field("Partition", numeric("partition", 0, "automatic"))),
    names,
  ];
  const source = { source: topic, source_partition: partition, offset, uncommitted };
  dialog(`Send offset ${count(offset)} again`, "Send", controls, async (fields) => {
    tellWritten(await act("resend_record", { ...fields, ...source }));
    done();
  });
}

export function moveGroup({ name: group, protocol, partitions }, done) {
  const topics = [...new Set(partitions.map((each) => each.topic))];
  const options = [h("option", { value: "" }, "all"), topics.map((name) => h("option", name))];
  const preview = h(".preview");
  const help = "beginning, end, an offset, an age like 15m, or a time in UTC like 2026-01-31 12:00";
  const controls = [
    field("To", input("to", { required: true }), help),
    h(
      ".pair",
      field("Topic", h("select", { name: "topic" }, options)),
      field("Partition", numeric("partition", 0, "all")),
    ),
    preview,
  ];
  let moves;
  const { form } = dialog(`Move ${visible(group)}`, "Preview", controls, async (fields, ask) => {
    if (fields.confirmed) {
      await act("move_group", { group, moves, confirmed: true });
      toast(`Moved ${visible(group)}.`);
      return void done();
    }
    const answer = await act("preview_move", { ...fields, group });
    moves = answer.moves;
    fill(preview, moveTable(moves), answer.remark && h("p.warn", answer.remark));
    const more = protocol === "share" ? ", and forgets what was finished after them" : "";
    ask(`Nothing has changed yet. Moving overwrites these offsets${more}.`, "Move");
    return true;
  });
  form.addEventListener("input", () => preview.replaceChildren());
}

function moveTable(moves) {
  const effect = ({ old_offset: from, new_offset: to }) => {
    if (from == null || from === to) return null;
    return to < from ? `repeats ${count(from - to)}` : h("span.warn", `skips ${count(to - from)}`);
  };
  return table(
    ["Partition", "Now>", "New>", "Offsets>"],
    moves.map((each) => [
      `${each.topic}-${each.partition}`,
      count(each.old_offset),
      count(each.new_offset),
      effect(each),
    ]),
    "The group has no offsets to move.",
  );
}
