fleet:
  on_done: ./open_pull_request.py
  on_blocked: ./post_notice.py
  on_end: ./post_notice.py
