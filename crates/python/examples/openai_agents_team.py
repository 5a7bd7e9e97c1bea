"""A researcher hands off to a writer, who uses an editor as a tool. The models are scripted."""

import tempfile

from agents import Agent, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

import handseal
from handseal.openai_agents import SignedRunner


def main(home: handseal.Home) -> None:
    editor = Agent(name="Copy Editor", model=ScriptedModel([[assistant_message("The summary")]]))
    edit = function_call("edit", {"input": "teh summary"}, call_id="2")
    writer = Agent(
        name="Writer",
        model=ScriptedModel([[edit], [assistant_message("The summary")]]),
        tools=[editor.as_tool("edit", "Corrects a text")],
    )
    transfer = function_call("transfer_to_writer", {}, call_id="1")
    researcher = Agent(name="Researcher", model=ScriptedModel([[transfer]]), handoffs=[writer])

    kept: list[handseal.Hashed] = []
    runner = SignedRunner(home, keep=kept.append)
    print(runner.run_sync(researcher, "Summarise the notes").final_output)

    for hashed in kept:
        print(f"A {hashed.kind}, as it was hashed: {hashed.content.decode()}")
    print("Valid handoffs:", home.verify()["handoffs"]["handoffs_valid"])


if __name__ == "__main__":
    set_tracing_disabled(True)
    with tempfile.TemporaryDirectory() as folder:
        home = handseal.Home.init(folder, agents=["researcher", "writer", "copy-editor"])
        main(home)
        home.close()
