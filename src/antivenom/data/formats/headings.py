"""The usual names of columns, without case, spaces or punctuation, and the likeliest first."""

LABELS = ("label", "labels", "classindex", "class", "target", "y", "outcome", "anomaly", "isanomaly", "finelabel",
          "sentiment", "category")  # fmt: skip
IDS = ("id", "recordid", "seriesid", "uniqueid", "itemid", "patientid", "subjectid", "stayid", "patient", "subject",
       "blockid", "sessionid", "session", "traceid", "caseid")  # fmt: skip
TIMES = ("time", "timestamp", "datetime", "date", "ds", "t", "charttime", "step", "day", "hour", "month", "seconds")
TEXTS = ("text", "sequence", "seq", "dna", "events", "eventsequence", "content", "sentence", "document", "body")
KNOWN_NAMES = {*LABELS, *IDS, *TIMES, *TEXTS, "value"}
