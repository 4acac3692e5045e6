"""Fleets: batches of tickets that run unattended.

A ticket passes through these packages in order:

    intake/      reads and checks a ticket file, and stores it as a batch
    schedule/    decides which ticket runs when and where, and takes tickets from lost nodes
    run/         takes one ticket through its steps on its node
    follow_ups/  delivers and pushes its branch, and runs the commands of pom.yml

They share these modules:

    requests, wire      what the verbs take and answer
    records, progress/  a batch and a ticket as objects, and how far a ticket has got
    endings             the only way to a final state
    stored_packs        commits on their way between clones
    environments        the submitter's variables
    task_types          the Celery tasks and their parameters

The API calls `verbs`, which uses `views` to read and `control` to cancel and retry. `gc` deletes what is old. What is
stored of fleets is reached only through `store.tickets`, `store.batches` and `store.scheduling`.
"""
