from earmark.readers.tables import class_columns as class_columns
from earmark.readers.tables import with_label_column as with_label_column
