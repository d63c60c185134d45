-- The company on this list is fictional.
CREATE TABLE blocked (vat TEXT PRIMARY KEY, reason TEXT NOT NULL);
INSERT INTO blocked VALUES ('DE999999920', 'Sent the same invoice three times, each with another bank account.');
