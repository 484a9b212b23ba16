name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", publish: true }
          - { os: ubuntu-latest, python: "3.15" }
          - { os: macos-latest, python: "3.11" }
          - { os: windows-latest, python: "3.11" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      PYTHONUTF8: "1"
      # The site's public address. GitHub redirects it to a custom domain, if there is one.
      SITE_URL: https://${{ github.repository_owner }}.github.io/${{ !endsWith(github.repository, '.github.io') && github.event.repository.name || '' }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python -m pip install --requirement requirements.txt
      - run: python -m pip install --no-deps --no-build-isolation --editable .
      - run: python -m tools test
      - if: matrix.publish
        uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - if: matrix.publish
        uses: actions/upload-artifact@v7
        with:
          name: notebooks
          path: _build/html/book/downloads/student

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5

  # Colab opens only notebooks that are in a repository, so the students' edition has a branch.
  colab:
    needs: publish
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - run: git switch --orphan notebooks
      - uses: actions/download-artifact@v8
        with:
          name: notebooks
      - run: |
          git add --all
          git -c user.name=github-actions -c user.email=github-actions@github.com commit -m "Publish the students' notebooks"
          git push --force origin notebooks
