"""The merge queue: it puts each finished ticket onto one branch, which only ever points at a tree that has passed.

A batch has one queue, and one task that works on it in rounds (`lander`). A round has these parts:

    target      the branch, in a clone or on origin: reading its tip, and moving it forward
    lineup      makes a commit for each ticket that is ready, one on top of the other
    checks      runs the checks on such a commit, and tells a red tip from a red ticket
    bisection   chooses the part of a red line that is checked next
    returns     sends a ticket that conflicts or is red back to its agent

`queue` owns what is stored of the queue, and every change to a ticket in it. `control` is how `submit` and `land` set a
queue up, and `starts` is what a ticket that begins takes from it.

Git alone says whether a ticket has landed, since each commit names the work that it was made from. So nothing lands
twice, whatever Redis has lost.
"""
