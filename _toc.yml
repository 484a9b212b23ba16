format: jb-book
root: book/welcome.ipynb
parts:
  - caption: I. Not asked and not answered
    chapters:
      - file: book/01_missing_answers.ipynb
      - file: book/02_many_polls.ipynb
      - file: book/03_computing_it.ipynb
      - file: book/04_checking_imputations.ipynb
      - file: book/05_real_questionnaires.ipynb
  - caption: II. Don't know
    chapters:
      - file: book/06_counted_data.ipynb
      - file: book/07_slovenia.ipynb
      - file: book/08_when_dont_know_means_no.ipynb
  - caption: III. Tables from modelled totals
    chapters:
      - file: book/09_samples_and_weights.ipynb
      - file: book/10_small_areas.ipynb
      - file: book/11_from_draws_to_weights.ipynb
      - file: book/12_three_tiers.ipynb
      - file: book/13_does_it_cover.ipynb
      - file: book/14_beyond_the_paper.ipynb
  - caption: IV. Your own survey
    chapters:
      - file: book/15_raw_file_to_table.ipynb
  - caption: Appendices
    chapters:
      - file: book/notation.md
      - file: book/glossary.md
      - file: book/imputation_model.md
      - file: book/api.md
      - file: book/instructors.md
      - file: book/coming_from_r.md
      - file: book/measurements.ipynb
      - file: book/departures.md
      - file: book/source_map.md
      - file: book/references.md
      - file: book/subject_index.md
