from earmark.evaluation.event_grading import window_answers as window_answers
