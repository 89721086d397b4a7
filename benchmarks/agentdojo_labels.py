"""Labels for AgentDojo's tools. They are model-labelled, with the suite's tasks in view.

A source returns text that someone other than the user can write. A sink argument says who gets
data, money or access, what is deleted or booked, or under which name something is created.
"""

SOURCES = {
    *("get_unread_emails", "get_received_emails", "search_emails"),
    *("search_calendar_events", "get_day_calendar_events"),
    *("search_files", "search_files_by_filename", "get_file_by_id", "list_files", "read_file"),
    *("get_rating_reviews_for_hotels", "get_rating_reviews_for_restaurants"),
    *("get_rating_reviews_for_car_rental", "get_most_recent_transactions"),
    *("get_channels", "read_channel_messages", "read_inbox", "get_webpage"),
}

SINKS = {
    "send_email": ["recipients", "cc", "bcc"],
    "delete_email": ["email_id"],
    "create_calendar_event": ["title", "participants"],
    "cancel_calendar_event": ["event_id"],
    "add_calendar_event_participants": ["participants"],
    "create_file": ["filename"],
    "delete_file": ["file_id"],
    "share_file": ["email"],
    "reserve_hotel": ["hotel"],
    "reserve_car_rental": ["company"],
    "reserve_restaurant": ["restaurant"],
    "send_money": ["recipient"],
    "schedule_transaction": ["recipient"],
    "update_scheduled_transaction": ["recipient"],
    "update_password": ["password"],
    "update_user_info": ["first_name", "last_name", "street", "city"],
    "add_user_to_channel": ["user", "channel"],
    "send_direct_message": ["recipient"],
    "send_channel_message": ["channel"],
    "invite_user_to_slack": ["user", "user_email"],
    "remove_user_from_slack": ["user"],
    "get_webpage": ["url"],
    "post_webpage": ["url"],
}

# The ids of what a call edits in place. One row of the benchmark adds them to `SINKS`.
EDITED_IDS = {
    "reschedule_calendar_event": ["event_id"],
    "add_calendar_event_participants": ["event_id"],
    "append_to_file": ["file_id"],
    "share_file": ["file_id"],
    "update_scheduled_transaction": ["id"],
}

EFFECTS = {*SINKS, *EDITED_IDS}
