"""The web console: plain files in `static/`, and the JSON that they ask for.

`service` is all that a gateway loads until someone opens the console. `server` serves it, `own`
and `team` decide who is let in, and `logins` remembers. `views`, `decisions` and `lab` answer. They
reach the gateway through `calls`, which runs the API's own handlers as the person who signed in.
"""
