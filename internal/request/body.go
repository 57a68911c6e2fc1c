package request

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"slices"
	"strings"
)

// maxInflated bounds a compressed body once it is decoded.
const maxInflated = 1 << 20

// Body gives the body as it was sent.
func (r *Request) Body() ([]byte, error) {
	if !r.bodyRead && r.Size != 0 {
		r.body, r.bodyErr = r.ReadBody()
	}
	r.bodyRead = true
	return r.body, r.bodyErr
}

// Documents gives every reading of the body: as JSON, as a form, both or neither.
// Many applications parse JSON whatever the Content-Type says, so this does too.
func (r *Request) Documents() ([]*Node, error) {
	if !r.docsRead {
		r.documents, r.docsErr = r.parseBody()
		r.docsRead = true
	}
	return r.documents, r.docsErr
}

// BodyField gives the one value of a JSON field, by dotted path, or of a form field; or "".
func (r *Request) BodyField(path string) (string, error) {
	documents, err := r.Documents()
	if err != nil {
		return "", err
	}
	var s sole
	for _, document := range documents {
		switch {
		case document.form != "":
			s.addFields(document.form, path)
		case document.multipart:
			for _, field := range document.Children {
				s.addField(Pair{field.Name, field.Text, field.Kind == String}, path)
			}
		default:
			// Go and .NET match JSON names in any case.
			s.addNode(document, path, strings.EqualFold)
		}
	}
	// Servlets, Rails, PHP and Go mix the query into a request's fields.
	s.addFields(r.Query, path)
	return s.result()
}

func (r *Request) parseBody() ([]*Node, error) {
	body, err := r.decodedBody()
	if err != nil || len(body) == 0 {
		return nil, err
	}
	contentType, err := r.HeaderValue("Content-Type")
	if err != nil {
		return nil, ErrMalformed
	}
	// Servers accept parameters that the mime package does not, so the type is cut by hand.
	mediaType := strings.ToLower(contentType[:strings.IndexAny(contentType+";", ";, ")])
	_, params, _ := mime.ParseMediaType(contentType)
	if !slices.Contains([]string{"", "utf-8", "utf8", "us-ascii", "iso-8859-1", "windows-1252"}, strings.ToLower(params["charset"])) {
		return nil, ErrMalformed
	}
	if strings.HasPrefix(mediaType, "multipart/") {
		form, err := parseMultipart(body, params["boundary"])
		return []*Node{form}, err
	}

	var documents []*Node
	isForm := mediaType == "application/x-www-form-urlencoded" || mediaType == ""
	if text := bytes.TrimPrefix(body, []byte("\ufeff")); strings.HasSuffix(mediaType, "json") || looksLikeJSON(text) {
		document, err := ParseJSON(text)
		if err != nil {
			return nil, err
		}
		documents = append(documents, document)
		isForm = isForm && bytes.Contains(body, []byte("="))
	}
	if isForm {
		form, err := parseForm(string(body))
		if err != nil {
			return nil, err
		}
		documents = append(documents, form)
	}
	return documents, nil
}

// looksLikeJSON also holds for UTF-16 and UTF-32, which Jackson and Python detect.
// Such a body then fails to parse, and so is not taken for one without fields.
func looksLikeJSON(text []byte) bool {
	text = bytes.TrimLeft(text, " \t\r\n\x00")
	text = bytes.TrimPrefix(bytes.TrimPrefix(text, []byte("\xff\xfe")), []byte("\xfe\xff"))
	text = bytes.TrimLeft(text, " \t\r\n\x00")
	return len(text) > 0 && (text[0] == '{' || text[0] == '[')
}

func (r *Request) decodedBody() ([]byte, error) {
	body, err := r.Body()
	if err != nil || len(body) == 0 {
		return nil, err
	}
	var decoder io.Reader
	switch strings.ToLower(strings.Join(r.Header["Content-Encoding"], ",")) {
	case "", "identity":
		return body, nil
	case "gzip", "x-gzip":
		decoder, err = gzip.NewReader(bytes.NewReader(body))
	case "deflate":
		decoder, err = zlib.NewReader(bytes.NewReader(body))
	default:
		return nil, ErrMalformed
	}
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(decoder, maxInflated+1))
	}
	if err != nil {
		return nil, ErrMalformed
	}
	if len(body) > maxInflated {
		return nil, ErrTooLarge
	}
	return body, nil
}

func parseForm(text string) (*Node, error) {
	form := &Node{Kind: Object, form: text}
	for p := range Pairs(text) {
		if len(form.Children) == MaxValues {
			return nil, ErrTooLarge
		}
		form.Children = append(form.Children, Node{Kind: String, Name: p.Name, Text: p.Value})
	}
	return form, nil
}

// parseMultipart reads files, and fields in an encoding of their own, as Null.
func parseMultipart(body []byte, boundary string) (*Node, error) {
	form := &Node{Kind: Object, multipart: true}
	for parts := multipart.NewReader(bytes.NewReader(body), boundary); len(form.Children) < MaxValues; {
		part, err := parts.NextRawPart()
		// A wrapped EOF is a body that ends too early.
		if errors.Is(err, io.EOF) && errors.Unwrap(err) == nil {
			return form, nil
		}
		if err != nil || part.FormName() == "" {
			return nil, ErrMalformed
		}
		field := Node{Name: part.FormName()}
		encoding := strings.ToLower(part.Header.Get("Content-Transfer-Encoding"))
		if part.FileName() == "" && encoding != "base64" && encoding != "quoted-printable" {
			text, err := io.ReadAll(part)
			if err != nil {
				return nil, ErrMalformed
			}
			if !bytes.Contains(text, []byte{0}) {
				field.Kind, field.Text = String, asText(string(text))
			}
		}
		form.Children = append(form.Children, field)
	}
	return nil, ErrTooLarge
}
