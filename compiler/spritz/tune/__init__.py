"""Finding faster schedules by measuring, after TVM's MetaSchedule, and building with what was found."""
