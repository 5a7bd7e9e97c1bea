// Filters the report's rows by text, agent and outcome.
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
  return { element, text, agents };
});

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const { element, text, agents } of rows) {
    const isWanted =
      words.every((word) => text.includes(word)) &&
      (!agent.value || agents.includes(agent.value)) &&
      element.matches(show.value);
    element.classList.toggle("out", !isWanted);
  }
  const hidden = all(".row.out").length;
  matches.value = hidden ? `${rows.length - hidden} of the ${rows.length} entries on this page match.` : "";
}

for (const name of [...new Set(all(".agent").map((name) => name.textContent))].sort()) {
  agent.add(new Option(name, name));
}
const [controls] = all("search");
controls.addEventListener("input", filter);
controls.hidden = false;
