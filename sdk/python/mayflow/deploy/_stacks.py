"""CloudFormation's stacks, with their progress shown."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import Error
from ._aws import call, call_unless, file_of, say

TEMPLATES = Path(__file__).parent.parent / "templates"
POLL_SECONDS = 2
# Deleting a function's network interfaces can take AWS 45 minutes.
PATIENCE_SECONDS = 2 * 3600
# More than any of the templates makes between two looks.
EVENTS_READ = 300
# A stack in one of these cannot be updated, and has never worked or is half deleted.
DEAD = ("REVIEW_IN_PROGRESS", "CREATE_FAILED", "ROLLBACK_COMPLETE", "ROLLBACK_FAILED", "DELETE_FAILED")


@dataclass(frozen=True)
class Stack:
    name: str
    id: str
    status: str
    parameters: dict[str, str]
    outputs: dict[str, str]


def parameters_of(template: str) -> list[str]:
    section = re.search(r"^Parameters:\n(.*?)^\w", (TEMPLATES / template).read_text(), re.MULTILINE | re.DOTALL)
    return re.findall(r"^  (\w+):", section[1], re.MULTILINE) if section else []


def find(name: str) -> Stack | None:
    """Waits for whatever an earlier command has begun."""
    answer = call_unless("does not exist", "cloudformation", "describe-stacks", "--stack-name", name)
    if answer is None or (found := answer["Stacks"][0])["StackStatus"] == "DELETE_COMPLETE":
        return None
    if "Mayflow's" not in found.get("Description", "") and found["StackStatus"] != "REVIEW_IN_PROGRESS":
        raise Error(f"the stack {name} is not one of Mayflow's, and is left as it is. Choose another name")
    parameters = {each["ParameterKey"]: each["ParameterValue"] for each in found.get("Parameters", [])}
    outputs = {each["OutputKey"]: each["OutputValue"] for each in found.get("Outputs", [])}
    stack = Stack(name, found["StackId"], found["StackStatus"], parameters, outputs)
    if stack.status.endswith("_IN_PROGRESS") and stack.status not in DEAD:
        say(f"{name} is busy with an earlier command")
        _follow(name, stack.id, {event["EventId"] for event in _events(stack.id)[:-1]})
        return find(name)
    return stack


def find_usable(name: str) -> Stack | None:
    """Clears away what an earlier failure has left."""
    stack = find(name)
    if stack and stack.status in DEAD:
        say(f"{name} was left in {stack.status}, so it is deleted first")
        delete(stack)
        return None
    if stack and stack.status == "UPDATE_ROLLBACK_FAILED":
        _change(stack, "UPDATE_ROLLBACK_COMPLETE", "continue-update-rollback")
    return stack


def deploy(name: str, earlier: Stack | None, template: str, given: dict[str, str]) -> Stack:
    kept = [key for key in parameters_of(template) if earlier and key in earlier.parameters and key not in given]
    parameters: list[dict[str, object]] = [{"ParameterKey": key, "UsePreviousValue": True} for key in kept]
    parameters += [{"ParameterKey": key, "ParameterValue": value} for key, value in given.items()]
    with file_of(json.dumps(parameters).encode()) as file:
        flags = ["--template-body", f"file://{TEMPLATES / template}", "--parameters", f"file://{file}"]
        flags += ["--capabilities", "CAPABILITY_NAMED_IAM"]
        if earlier:
            _change(earlier, "UPDATE_COMPLETE", "update-stack", *flags)
        else:
            stack_id = call("cloudformation", "create-stack", "--stack-name", name, *flags)["StackId"]
            _require("CREATE_COMPLETE", name, _follow(name, stack_id, set()))
    if stack := find(name):
        return stack
    raise Error(f"{name} was deleted while it was deployed")


def delete(stack: Stack) -> None:
    _change(stack, "DELETE_COMPLETE", "delete-stack")


def _change(stack: Stack, goal: str, action: str, *flags: str) -> None:
    seen = {event["EventId"] for event in _events(stack.id)}
    if (
        call_unless("No updates are to be performed", "cloudformation", action, "--stack-name", stack.id, *flags)
        is None
    ):
        say(f"{stack.name} is up to date")
    else:
        _require(goal, stack.name, _follow(stack.name, stack.id, seen))


def _events(stack_id: str) -> list[Any]:
    """The latest ones, oldest first."""
    answer = call("cloudformation", "describe-stack-events", "--stack-name", stack_id, "--max-items", str(EVENTS_READ))
    return list(reversed(answer["StackEvents"]))


def _follow(name: str, stack_id: str, seen: set[str]) -> list[Any]:
    """Shows each new event until the stack is at rest, and returns them."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    events: list[Any] = []
    while time.monotonic() < deadline:
        for event in _events(stack_id):
            if event["EventId"] not in seen:
                seen.add(event["EventId"])
                events.append(event)
                is_under_way = event["ResourceStatus"].endswith("_IN_PROGRESS")
                if event.get("PhysicalResourceId") == stack_id or not is_under_way:
                    say(f"{name}: {_describe(event)}")
                if event.get("PhysicalResourceId") == stack_id and not is_under_way:
                    return events
        time.sleep(POLL_SECONDS)
    raise Error(f"{name} is still busy. Run this again to go on waiting")


def _require(goal: str, name: str, events: list[Any]) -> None:
    if events[-1]["ResourceStatus"] != goal:
        # Those that fail later are only cancelled because of it.
        first = next((event for event in events if event["ResourceStatus"].endswith("_FAILED")), events[-1])
        raise Error(f"{name} failed at {_describe(first)}\nPut that right, and run the same command again")


def _describe(event: Any) -> str:
    reason = event.get("ResourceStatusReason")
    return f"{event['LogicalResourceId']} {event['ResourceStatus']}" + (f": {reason}" if reason else "")
