"""A message and a handoff, in a new home called `state`."""

import handseal

home = handseal.Home.init("state", agents=["researcher", "writer"])  # or handseal.Home("state")
researcher, writer = home.agent("researcher"), home.agent("writer")

verdict = home.check(researcher.sign(to="writer", message="See the notes."))
assert verdict.decision == "deliver" and verdict.sender == "researcher"

handoff = researcher.handoff_request("writer", "Summarise the notes")
writer.handoff_ack(handoff.interaction_id, "Summarise the notes")
writer.handoff_result(handoff.interaction_id, "The summary")
assert home.verify()["handoffs"]["handoffs_valid"] == 1
print(verdict.message)
