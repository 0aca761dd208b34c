id: example-2
age: 68
sex: female
symptoms: Breathless when lying flat, for 2 weeks.
examinations:
  - {modality: echo, file: echo.txt}
