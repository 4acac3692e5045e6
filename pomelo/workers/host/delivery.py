"""Passing one send to its conversation so that it runs at most once, and interrupting it."""

from pomelo.core.errors import NotSubmitted, PomeloError
from pomelo.sessions import withdrawals
from pomelo.workers.host.running import Delivery, RunningSession

SLOW_PROMPT_S = 2  # after which an interrupt withdraws a prompt that has not become a turn
TURN_END_TIMEOUT_S = 15


async def deliver(running: RunningSession, delivery: Delivery) -> None:
    """Return when the send has become a turn or has failed, or, with its status unchanged, if a turn got ahead."""
    send = delivery.send
    prompt = delivery.prompt
    conversation = running.conversation
    try:
        unfit = conversation.unfit_for_policy
        if unfit and running.under_policy(if_unknown=False):  # the policy came after the launch
            raise PomeloError(f"{running.session.handle} takes no more turns: {unfit}")
        if prompt.withdrawal:
            raise prompt.withdrawal
        await conversation.prepare_for(prompt)
        if running.session.state != "idle" or (running.person_drives and not send.as_person):
            return
        running.machine.typing(send)  # stored first, so that a crash never leads to a second try
        running.save()
        if send.queue or send.keyed:  # these could come again after a power cut
            await running.until_on_disk()
        await conversation.submit(prompt)
    except PomeloError as failure:
        running.machine.fail_send(send, failure, untyped=not prompt.is_entered)
        running.save()
    finally:
        running.end_reservation(delivery)
        if send.status == "typing":
            _give_up(running, delivery)
        running.waiter.notify()


def _give_up(running: RunningSession, delivery: Delivery) -> None:
    """Fail a send that began no turn. The conversation sees to it that it never does."""
    why = running.conversation.abandon(delivery.prompt)
    error = delivery.prompt.withdrawal or NotSubmitted(
        f"the prompt started no turn in {running.session.handle}: {why}; it is safe to send again"
    )
    running.machine.fail_send(delivery.send, error, untyped=True)
    running.save()


async def interrupt(running: RunningSession) -> bool:
    """Return whether this cancelled a turn, or withdrew a prompt that the agent CLI was slow to take."""
    delivery = running.delivery
    if delivery and not await running.waiter.until(lambda: running.delivery is not delivery, SLOW_PROMPT_S):
        running.withdraw(delivery, withdrawals.cancelled(running.session))
        await delivery.over.wait()
    turn = running.machine.turn
    if turn is None:
        return bool(delivery and delivery.prompt.withdrawal and delivery.send.untyped)
    await running.conversation.interrupt()
    await running.waiter.until(lambda: running.machine.turn is not turn, TURN_END_TIMEOUT_S)
    return turn.stop_reason == "cancelled"
