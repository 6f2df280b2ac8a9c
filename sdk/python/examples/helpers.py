"""What sessions.py does with one user's clicks. Mayflow ships this module, and the package that it imports."""

from datetime import datetime, timedelta

import mayflow

GAP = timedelta(minutes=30)


def sessions(user, events):
    """`events` come in order of time, and a gap of over 30 minutes starts a new session."""
    session = None
    for event in events:
        time = datetime.fromisoformat(event["time"])
        if session and time - session["end"] > GAP:
            yield session
            session = None
        session = session or start(user, time, event["agent"])
        session["end"] = time
        session["clicks"] += 1
    if session:
        yield session


def start(user, time, agent):
    import ua_parser

    mayflow.counter("sessions").add(1)
    browser = ua_parser.parse_user_agent(agent)
    return {"user": user, "day": time.date(), "start": time, "clicks": 0, "browser": browser and browser.family}
