"""What share groups have done with each record, kept in `__share_group_state`.

All of one group's state is in one `ShareStateShard`. Partitions' leaders and the group's
coordinator reach it through `ShareStates`, wherever it is. A write can only move a record forward,
so it does no harm if it is late or repeated. Only an operator's reset goes back, and that changes
the state epoch, which fences all writes from before it.
"""
