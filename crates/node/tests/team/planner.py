"""Gives the researcher a task, and prints the answer."""

import json

import handseal

with handseal.Home().agent("planner").connect() as client:
    client.event("plan.made", {"steps": 1})
    answer = client.send("researcher", "What do the notes say?", handoff=True)
print(json.dumps({"status": answer.status, "reply": answer.reply, "handoff": answer.handoff}))
