description: The best blend that a laptop trains over a coffee.
members_from: [quick, scratch]

blends:
  fitted: {fitted: true}
