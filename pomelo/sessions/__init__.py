"""The rules of sessions: states, leases, guard rails, the policy, and what each verb answers."""
