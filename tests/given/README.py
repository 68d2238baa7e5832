from tests.support.page_data import write_record

write_record("measured.csv")
