"""Dead letters: a record in the group's dead-letter topic for each one that it gave up on.

The share partition first stores the range as ARCHIVING, and archives it only once `DeadLetters`
reports that its letters are committed. After a crash the next leader finds the range and sends
them again, so a letter may come twice, but is never lost.
"""
