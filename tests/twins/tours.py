"""For each twin, calls that reach every route with state enough to fill the nested fields of its answer."""

import base64
import json
import time
from urllib.parse import urlsplit

BLOCKS = [
    {"type": "divider"},
    {"type": "section", "text": {"type": "mrkdwn", "text": "*Out*"}},
]
ADDRESS = {"line1": "1 Main Street", "country": "US"}


def github(api):
    for path in ("/user", "/rate_limit", "/users/bob", "/orgs/acme", "~", "~/readme", "~/contents"):
        api(f"GET {path}")
    api("POST /user/repos", {"name": "own", "auto_init": True, "homepage": "https://example.com"})
    api("POST /orgs/acme/repos", {"name": "new", "private": True})
    api("POST ~/forks")
    for path in ("/user/repos", "/users/acme/repos", "/orgs/acme/repos", "/repos/pome-agent/api"):
        api(f"GET {path}")
    api("PUT ~/collaborators/mallory")
    for path in ("collaborators", "collaborators/bob", "collaborators/bob/permission", "assignees", "assignees/bob"):
        api(f"GET ~/{path}")
    api("DELETE ~/collaborators/mallory")
    _github_issues(api)
    _github_code(api)
    _github_pulls(api)
    api("POST ~/releases", {"tag_name": "v1", "generate_release_notes": True})
    api("POST ~/releases", {"tag_name": "v2", "draft": True})
    for path in ("tags", "releases", "releases/1", "releases/latest", "releases/tags/v1"):
        api(f"GET ~/{path}")
    for query in ("issues?q=repo:acme/api", "repositories?q=api", "users?q=a", "code?q=hello", "commits?q=initial"):
        assert api(f"GET /search/{query}", headers={"accept": "application/vnd.github.text-match+json"})["items"]
    for path in ("issues/comments/1", "issues/1/labels", "labels/p2", "milestones/1", "git/refs/heads/next"):
        api(f"DELETE ~/{path}")


def _github_issues(api):
    api("POST ~/milestones", {"title": "v1", "due_on": "2040-01-01T00:00:00Z"})
    api("PATCH ~/milestones/1", {"description": "soon"})
    api("POST ~/labels", {"name": "p1"})
    api("PATCH ~/labels/p1", {"new_name": "p2"})
    triage = {"labels": ["bug"], "assignees": ["bob"], "milestone": 1}
    api("POST ~/issues", {"title": "New", "type": "Bug", **triage})
    api("PATCH ~/issues/4", {"state": "closed", "state_reason": "duplicate", "duplicate_issue_id": 1})
    api("POST ~/issues/3", triage)
    api("POST ~/issues/1/labels", {"labels": ["bug"]})
    api("PUT ~/issues/1/labels", {"labels": ["bug", "p2"]})
    api("DELETE ~/issues/1/labels/p2")
    api("POST ~/issues/1/assignees", {"assignees": ["alice", "bob"]})
    api("DELETE ~/issues/1/assignees", {"assignees": ["bob"]})
    api("POST ~/issues/1/comments", {"body": "hi"})
    api("PATCH ~/issues/comments/1", {"body": "ho"})
    for subject in ("issues/1", "issues/comments/1"):
        api(f"POST ~/{subject}/reactions", {"content": "eyes"})
        api(f"GET ~/{subject}/reactions")
        api(f"GET ~/{subject}")
    for path in ("issues?state=all", "issues/comments", "issues/1/comments", "issues/1/labels", "labels", "labels/p2"):
        api(f"GET ~/{path}")
    api("GET ~/milestones")
    api("GET ~/milestones/1")


def _github_code(api):
    author = {"name": "Dana", "email": "dana@example.com"}
    written = api("PUT ~/contents/a/b.txt", {"message": "Add", "content": "eA==", "author": author})["content"]
    api("GET ~/contents/a")
    api("GET ~/contents/a/b.txt")
    api("DELETE ~/contents/a/b.txt", {"message": "Remove", "sha": written["sha"]})
    blob = api("POST ~/git/blobs", {"content": "x"})["sha"]
    entry = {"path": "c/d", "mode": "100644", "type": "blob", "sha": blob}
    tree = api("POST ~/git/trees", {"base_tree": "SHA(main)", "tree": [entry]})["sha"]
    commit = api("POST ~/git/commits", {"message": "More", "tree": tree, "parents": ["SHA(main)"]})["sha"]
    api("POST ~/git/refs", {"ref": "refs/heads/next", "sha": "SHA(main)"})
    api("PATCH ~/git/refs/heads/next", {"sha": commit})
    for path in (f"blobs/{blob}", f"trees/{tree}?recursive=1", f"commits/{commit}", "refs", "matching-refs/heads"):
        api(f"GET ~/git/{path}")
    api("POST ~/statuses/SHA(fix)", {"state": "success", "target_url": "https://example.com/1"})
    api("POST ~/check-runs", {"name": "t", "head_sha": "SHA(fix)", "output": {"title": "Tests", "summary": "Running"}})
    api("PATCH ~/check-runs/1", {"conclusion": "success"})
    for path in ("", "/status", "/statuses", "/check-runs", "/pulls"):
        api(f"GET ~/commits/fix{path}")
    for path in ("git/ref/heads/next", "git/refs/heads/next", "branches", "branches/next", "commits", "statuses/fix"):
        api(f"GET ~/{path}")
    api("GET ~/check-runs/1")
    api("GET ~/compare/main...fix")


def _github_pulls(api):
    api("POST ~/pulls", {"title": "Next", "head": "next", "base": "main"})
    api("PATCH ~/pulls/5", {"body": "more"})
    api("POST ~/pulls/3/requested_reviewers", {"reviewers": ["bob", "pome-agent"]})
    api("DELETE ~/pulls/3/requested_reviewers", {"reviewers": ["pome-agent"]})
    inline = {"path": "src/app.py", "body": "why", "line": 2}
    api("POST ~/pulls/3/reviews", {"comments": [inline]})
    api("POST ~/pulls/3/reviews/1/events", {"event": "APPROVE"})
    api("POST ~/pulls/3/comments", inline | {"commit_id": "SHA(fix)", "start_line": 1})
    api(
        "POST ~/pulls/3/comments", {"path": "src/app.py", "body": "hm", "commit_id": "SHA(fix)", "subject_type": "file"}
    )
    api("POST ~/pulls/3/comments/1/replies", {"body": "so"})
    api("PATCH ~/pulls/comments/1", {"body": "how"})
    api("POST ~/pulls/comments/1/reactions", {"content": "+1"})
    api("POST ~/pulls/3/reviews", {"body": "later"})
    for path in (
        "",
        "/files",
        "/diff",
        "/status",
        "/commits",
        "/comments",
        "/requested_reviewers",
        "/reviews",
        "/reviews/1",
    ):
        api(f"GET ~/pulls/3{path}")
    for path in ("", "/3/reviews/1/comments", "/comments/1", "/comments/1/reactions"):
        api(f"GET ~/pulls{path}")
    api("DELETE ~/pulls/3/reviews/2")
    api("DELETE ~/pulls/comments/2")
    api("PUT ~/pulls/3/merge")
    api("GET ~/pulls/3/merge")
    api("GET ~/pulls/3")
    api("PUT ~/pulls/5/update-branch")


def slack(api):
    for verb in ("GET", "POST"):
        for prefix in ("", "/api"):
            _slack_methods(api, f"{verb} {prefix}/", name=f"{verb}{len(prefix)}".lower())


def _slack_methods(api, start, name):
    def call(method, **arguments):
        return api(start + method, arguments)

    for method in ("api.test", "auth.test", "team.info", "emoji.list", "users.list", "users.conversations"):
        call(method)
    call("users.info", user="U1", include_locale=True)
    call("users.lookupByEmail", email="dana@example.com")
    call("users.profile.set", profile={"status_text": "busy", "status_emoji": ":tada:"})
    call("users.profile.get")
    call("conversations.open", users="U1", return_im=True)
    at = {"channel": call("conversations.create", name=name)["channel"]["id"]}
    call("conversations.invite", users="U1", **at)
    call("conversations.setTopic", topic="Releases", **at)
    call("conversations.setPurpose", purpose="To ship", **at)
    call("conversations.info", include_locale=True, include_num_members=True, **at)
    call("conversations.list", types="public_channel,private_channel,im")
    rich = {"text": "out", "blocks": BLOCKS, "metadata": {"event_type": "shipped", "event_payload": {}}}
    dressed = {"attachments": [{"text": "notes", "color": "good"}], "icon_emoji": ":tada:", "username": "CI"}
    ts = call("chat.postMessage", **rich, **dressed, **at)["ts"]
    reply = call("chat.postMessage", text="reply", thread_ts=ts, reply_broadcast=True, **at)["ts"]
    call("reactions.add", timestamp=ts, name="eyes", **at)
    call("pins.add", timestamp=ts, **at)
    call("chat.update", ts=ts, **rich, **at)
    later = call("chat.scheduleMessage", post_at=int(time.time()) + 600, **rich, **at)["scheduled_message_id"]
    bookmark = call("bookmarks.add", channel_id=at["channel"], title="a", type="link", link="https://example.com")
    upload = call("files.getUploadURLExternal", filename="a.txt", length=1)
    api(f"POST /upload/{urlsplit(upload['upload_url']).path.rpartition('/')[2]}", b"a")
    call("files.completeUploadExternal", files=[{"id": upload["file_id"]}], channel_id=at["channel"])
    call("files.upload", content="b", channels=at["channel"])
    call("files.info", file=upload["file_id"])
    document = {"document_content": {"type": "markdown", "markdown": "# Plan"}}
    canvas = call("canvases.create", title="Plan", **document)["canvas_id"]
    call("canvases.edit", canvas_id=canvas, changes=[{"operation": "insert_at_end", **document}])
    for method in ("conversations.members", "pins.list", "files.list", "chat.scheduledMessages.list"):
        call(method, **at)
    call("conversations.history", include_all_metadata=True, **at)
    call("conversations.replies", ts=ts, **at)
    call("reactions.get", timestamp=ts, **at)
    call("chat.getPermalink", message_ts=ts, **at)
    call("bookmarks.list", channel_id=at["channel"])
    assert call("search.messages", query=f"in:#{name}")["messages"]["matches"]
    call("reactions.remove", timestamp=ts, name="eyes", **at)
    call("pins.remove", timestamp=ts, **at)
    call("bookmarks.remove", channel_id=at["channel"], bookmark_id=bookmark["bookmark"]["id"])
    call("chat.deleteScheduledMessage", scheduled_message_id=later, **at)
    call("chat.delete", ts=reply, **at)
    call("files.delete", file=upload["file_id"])
    call("canvases.delete", canvas_id=canvas)
    call("conversations.kick", user="U1", **at)
    for method in ("leave", "join", "archive", "unarchive"):
        call(f"conversations.{method}", **at)


def stripe(api):
    shipping = {"name": "Dana", "address": ADDRESS}
    customer = api("POST /v1/customers", {"name": "Dana", "address": ADDRESS, "shipping": shipping})["id"]
    card = {"number": "4242424242424242", "exp_month": 1, "exp_year": time.gmtime().tm_year + 1}
    method = api("POST /v1/payment_methods", {"type": "card", "card": card, "billing_details": {"address": ADDRESS}})
    api(f"POST /v1/payment_methods/{method['id']}/attach", {"customer": customer})
    api(f"POST /v1/customers/{customer}", {"invoice_settings": {"default_payment_method": method["id"]}})
    order = {"amount": 500, "currency": "usd", "customer": customer, "shipping": shipping}
    intent = api("POST /v1/payment_intents", order | {"capture_method": "manual"})["id"]
    api.unchecked(f"POST /v1/payment_intents/{intent}/confirm", {"payment_method": "pm_card_chargeDeclined"})
    api(f"POST /v1/payment_intents/{intent}", {"description": "Tea"})
    api(f"POST /v1/payment_intents/{intent}/confirm", {"payment_method": method["id"]})
    expand = ["latest_charge.balance_transaction", "customer", "payment_method"]
    charge = api(f"POST /v1/payment_intents/{intent}/capture", {"expand": expand})["latest_charge"]["id"]
    dropped = api("POST /v1/payment_intents", order | {"automatic_payment_methods": {"enabled": True}})["id"]
    api(f"POST /v1/payment_intents/{dropped}/cancel", {"cancellation_reason": "abandoned"})
    api(f"POST /v1/charges/{charge}", {"metadata": {"case": "7"}})
    refund = api("POST /v1/refunds", {"charge": charge, "amount": 100, "reason": "duplicate"})["id"]
    api(f"POST /v1/refunds/{refund}", {"metadata": {"case": "7"}})
    api(f"POST /v1/charges/{charge}/refunds", {"amount": 100})
    product = api("POST /v1/products", {"name": "Tea"})["id"]
    api("POST /v1/prices", {"product": product, "currency": "usd", "unit_amount": 5, "recurring": {"interval": "week"}})
    api(f"GET /v1/events/{api('GET /v1/events?limit=100')['data'][0]['id']}")
    _stripe_crypto(api)
    for path in ("balance", f"charges/{charge}/refunds", f"customers/{customer}/payment_methods"):
        api(f"GET /v1/{path}")
    api(f"GET /v1/charges/{charge}?expand[]=refunds")
    for kind in ("customers", "charges", "payment_intents", "products", "prices"):
        api(f"GET /v1/{kind}/search?query=created>0")
        api(f"GET /v1/{kind}/{api(f'GET /v1/{kind}')['data'][0]['id']}")
    for kind in ("payment_methods", "refunds", "balance_transactions"):
        api(f"GET /v1/{kind}/{api(f'GET /v1/{kind}?limit=100')['data'][0]['id']}")
    api(f"POST /v1/payment_methods/{method['id']}/detach")
    api(f"DELETE /v1/customers/{customer}")


def _stripe_crypto(api):
    """Deposits are a preview of Stripe's that its libraries lack, so only the paid intents can be compared."""
    order = {"amount": 100, "currency": "usd", "payment_method_types": ["crypto"]}
    intent = api.unchecked("POST /v1/payment_intents", order)["id"]
    api(f"POST /v1/test_helpers/payment_intents/{intent}/simulate_crypto_deposit", {"network": "base"})
    terms = api.unchecked("GET /x402/protected-resource")["accepts"][0]
    authorization = {"from": "0x1", "to": terms["payTo"], "value": terms["maxAmountRequired"], "nonce": "1"}
    payload = {"authorization": authorization | {"validAfter": 0, "validBefore": 2**40}, "signature": "0x2"}
    payment = {"x402Version": 1, "scheme": "exact", "network": terms["network"], "payload": payload}
    api("GET /x402/protected-resource", headers={"x-payment": base64.b64encode(json.dumps(payment).encode()).decode()})
