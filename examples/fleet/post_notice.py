#!/usr/bin/env python3
"""For `fleet.on_blocked`, `on_settled` and `on_end`: posts to the Slack-style incoming webhook at $NOTICE_URL."""

import html
import json
import os
import sys
import urllib.request

event = json.load(sys.stdin)
if ticket := event.get("ticket"):
    text = f"{ticket['id']} is {ticket['state']}: {ticket.get('reason', '')}\n{ticket.get('fix', '')}"
else:
    counts = ", ".join(f"{count} {state}" for state, count in event["counts"].items() if count)
    state = "has ended" if event["finished"] else "waits for you"
    text = f"The batch {event['batch']} {state}: {counts}"
body = json.dumps({"text": html.escape(text, quote=False)}).encode()  # so that no ticket can mention a channel
request = urllib.request.Request(os.environ["NOTICE_URL"], body, {"Content-Type": "application/json"})
urllib.request.urlopen(request, timeout=30).close()
