// Filters the report's rows by text, record, agent and outcome.
"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [search, agent, show, matches] = all("#search, #agent, #show, #matches");
const rows = all(".row").map((element) => {
  const heading = element.closest(".group")?.querySelector("h3")?.textContent ?? "";
  const hashes = all("[title]", element).map((hash) => hash.title);
  const text = [heading, element.textContent, ...hashes].join(" ").toLowerCase();
  // A finding names its agents in quotation marks.
  const quoted = element.closest("#findings") ? element.textContent.split('"') : [];
  const agents = [...all(".agent", element).map((name) => name.textContent), ...quoted];
  const places = [element, ...all("[data-records]", element)].map((part) => part.dataset.records ?? "");
  const runs = (places.join().match(/[\d-]+/g) ?? []).map((run) => run.split("-").map(Number));
  return { element, text, agents, runs };
});
const unlisted = [...new Set(all("[data-unlisted]").map((part) => part.dataset.unlisted))];

function filter() {
  const typed = search.value.trim().toLowerCase();
  const [, label, digits] = /^(record )?(\d+)$/.exec(typed) ?? [];
  const record = Number(digits);
  for (const { element, text, agents, runs } of rows) {
    const isAtRecord = runs.some(([first, last = first]) => first <= record && record <= last);
    const isWanted =
      (isAtRecord || (!label && typed.split(/\s+/).every((word) => text.includes(word)))) &&
      (!agent.value || agents.includes(agent.value)) &&
      element.matches(show.value);
    element.classList.toggle("out", !isWanted);
  }
  const found = `${all(".row:not(.out)").length} of the ${rows.length} entries on this page match.`;
  const beyond = unlisted.length ? ` Not searched: ${unlisted.join("; ")}. ${matches.dataset.advice}` : "";
  const isFiltered = typed || agent.value || show.value !== "*";
  matches.value = isFiltered ? found + beyond : "";
}

for (const name of [...new Set(all(".agent").map((name) => name.textContent))].sort()) {
  agent.add(new Option(name, name));
}
const [controls] = all("search");
controls.addEventListener("input", filter);
// A browser may put back what was typed, with no input event.
addEventListener("pageshow", filter);
controls.hidden = false;
