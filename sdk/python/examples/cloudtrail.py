"""cloudtrail.py LOGS: who was denied what most often, from a folder of CloudTrail's `.json.gz` files."""

import sys
from operator import add, itemgetter

import mayflow

COLUMNS = ["userIdentity", "eventSource", "eventName", "errorCode"]


def denial(event):
    if event["errorCode"] and ("AccessDenied" in event["errorCode"] or "Unauthorized" in event["errorCode"]):
        identity = event["userIdentity"] or {}
        caller = identity.get("arn") or identity.get("invokedBy") or "unknown"
        yield (caller, f"{event['eventSource'].partition('.')[0]}:{event['eventName']}"), 1


events = mayflow.read_json(sys.argv[1], records="Records", columns=COLUMNS)
for (caller, action), count in events.flat_map(denial).reduce_by_key(add).top(20, key=itemgetter(1)):
    print(count, caller, action)
